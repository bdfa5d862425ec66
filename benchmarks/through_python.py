"""An analysis as a script gets it: `load` and the function, with no tuning of the process."""

import sys

from bayesdec_cli.cli import analyses

name, *words = sys.argv[1:]
command = getattr(analyses, name.replace("-", "_"))
command.result(command.make_context(name, words).params)
