"""The one reader of tables of data.

`grid` gives a file's cells as text, `layout` finds the observations among them, and `columns` turns
those into numbers or names, by the rules in `cells`. `dates` orders the rows of a series.
"""
