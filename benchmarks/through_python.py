"""A command's work as a script gets it: the functions, with no tuning of the process."""

import sys

import bayesdec_cli
from bayesdec_cli.cli.group import bayesdec

name, *words = sys.argv[1:]
command = bayesdec.get_command(None, name)
params = command.make_context(name, words).params
if name == "report":
    write = bayesdec_cli.workbook if ".xlsx" in str(params["output"]) else bayesdec_cli.report
    write(bayesdec_cli.load(params["file"]), draws=params["draws"])
elif name == "convert":
    bayesdec_cli.convert(params["file"], params["to"] or "yaml")
else:
    command.result(params)
