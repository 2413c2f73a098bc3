"""`python -m interop_conformance`, which is the `interop` command."""

from interop_conformance.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
