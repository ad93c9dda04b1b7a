# Sourced after common.sh by the scripts that need a build of their own.
# shellcheck shell=bash

# Usage: copy_project DIRECTORY
# Replaces DIRECTORY with the present sources, leaving out whatever was built from them but the
# generated C. That suits every platform and Python, and Cython replaces whatever is out of date.
copy_project() {
    rm -rf "$1"
    mkdir -p "$1"
    tar -cf - --exclude=./.git --exclude=./.tools --exclude=./.venv --exclude=./build \
        --exclude=./dist --exclude='./.*_cache' --exclude='*.so' --exclude='*.egg-info' \
        --exclude=__pycache__ . | tar -xf - -C "$1"
    if [ -d build/src ]; then
        mkdir "$1/build"
        cp -pR build/src "$1/build/"
    fi
}
