"""The end of a sweep: chooses among its runs, and writes their tables, figures and page."""
