"""Reading files whose cells are text: delimited files, JSON Lines and workbooks.

A `TextSource` splits a file into cells. `inference` finds the type that all of a column's values fit, among the
`candidates`, and `converting` runs the two over whole files. A new format is a `TextSource`, opened in `converting`.
"""
