"""Brings in features that were made elsewhere, for `pipeline import`. `job` is the way in.

1. `layouts` finds each video's files, with the help of `trackers` for poses.
2. `array_files`, `text_tables` and `hdf5_files` read them as `rows`, and run no code from them.
3. `shapes` holds the videos to one width and one order of columns.
4. `timing` gives each video its clock, and `placing` lays its rows out on that.
5. `merging` adds the videos to the set that has the name.

`for_runs` checks a set before a run predicts it.
"""
