"""Entry point of the child process that `runner` starts. It runs one R script through rpy2."""

import sys
import traceback

NO_RPY2, CANNOT_START, SCRIPT_FAILED = 70, 71, 72


def main(script: str) -> int:
    """Source the script, and return the exit status."""
    try:
        from rpy2 import rinterface

        rinterface.initr()
    except Exception as error:
        traceback.print_exc()
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == "rpy2"
        return NO_RPY2 if is_missing else CANNOT_START
    try:
        rinterface.baseenv["source"](script)
    except rinterface.embedded.RRuntimeError as error:
        print(error, file=sys.stderr)
        return SCRIPT_FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
