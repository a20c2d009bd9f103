import sys

from seqa.cli import main

sys.exit(main())
