"""The one reader of tables, from text files and workbooks.

`grid` gives a file's cells as text, with the help of `aligned` and `workbook`. `layout` finds the
observations among them, and `matrix` a labelled matrix. `columns` turns those into numbers or
names, by the rules in `cells`, and `blocks` into parts of a problem. `dates` orders the rows of a
series.
"""
