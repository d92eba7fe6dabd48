import sys

from gpukiln.cli import main

sys.exit(main())
