import sys

from shardproof._cli import main

sys.exit(main())
