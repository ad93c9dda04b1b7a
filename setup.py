from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

core = Extension(
    "fastlock._core",
    ["src/_core.pyx"],
    include_dirs=["src/base", "src/runtime"],
    depends=glob("src/**/*.*", recursive=True),
    extra_compile_args=["-O3", "-g1", "-pthread"],
    extra_link_args=["-pthread"],
)

setup(ext_modules=cythonize([core], build_dir="build"))
