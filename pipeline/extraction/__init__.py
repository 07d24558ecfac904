"""Turns videos, or features that were made elsewhere, into a `FeatureCollection`.

`features` is the way in for the commands. An extraction then passes through these steps:

1. `planning` settles a recipe for each stream, from its `sampling` and its `weights`.
2. `batch` finds the videos that lack those features or need `retiming`, and makes an `estimate`
   from the table of `costs`.
3. `running` has `scheduling` run workers in this process, in other processes or on a Ray cluster.
   Meanwhile it is `identifying` the new files, and its `job_progress` measures the `pace`.
4. Each worker's `engine` cuts videos into `chunks`, and lets their decoding, computing and
   writing `overlap`. Idle decoders split a long video into `sections`. Each chunk's rows are
   stored as a part, and the parts are joined into the video's file (`storage.features`).

The rest serve one command each: `importing` serves `pipeline import`,
`flow_files` and `flow_formats` serve `pipeline flow`, and `status` and `cleaning` their namesakes.
"""
