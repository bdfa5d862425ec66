"""Only reading the file, with PyYAML's fastest loader."""

import sys

import yaml

with open(sys.argv[1], "rb") as file:
    print(len(yaml.load(file, yaml.CSafeLoader)))
