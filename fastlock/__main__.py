import sys

from fastlock._cli import main

sys.exit(main())
