- id: bayesdec-check
  name: bayesdec check
  description: Validate decision problems, and run their expect blocks.
  entry: bayesdec check
  language: python
  types: [yaml]
  files: (^|/)problems/
