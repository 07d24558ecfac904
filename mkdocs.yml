site_name: untrimmed
site_description: From a folder of long raw videos to timed events

theme:
  name: material
  font: false # no web fonts
  icon:
    logo: material/filmstrip
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.top
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
extra:
  generator: false
  polyfills:
    - iframe-worker.js
extra_css:
  - manual.css

hooks:
  - tools/manual/hooks.py
watch: [extractors, models, pipeline]
plugins:
  - search
  - offline # so that the built pages also open from disk, search included
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [extractors, models]
            heading_level: 3
            inherited_members: true
            members_order: source
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            unwrap_annotated: true

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Guides:
      - From no labels to a table: guides/no-labels.md
      - From tags to a table: guides/tags.md
      - A nightly job: guides/nightly.md
      - Reproducing a paper: guides/papers.md
      - Flow and features alone: guides/features.md
      - Extending it: guides/extending.md
  - Help:
      - Troubleshooting: troubleshooting.md
      - Glossary: glossary.md
  - Prepare videos:
      - Videos: video.md
      - Features: features.md
      - Optical flow: flow.md
      - Importing features: import.md
  - Find and label:
      - Finding events: find.md
      - Reviewing: review.md
      - Label files: labels.md
      - Other tools' labels: label-formats.md
  - Train:
      - Choosing a method: methods.md
      - Runs and held-out videos: runs.md
      - Thresholds: thresholds.md
      - "Any labels: auto": auto.md
      - "Tags: DELU and W-TALC": tags.md
      - "Clicks: single timestamps": timestamps.md
      - "Spans: ActionFormer": actionformer.md
      - "Proposals: BSN++": proposals.md
      - "Boundaries: UBoCo and SBoCo": boundaries.md
  - Use the results:
      - Tables and exports: export.md
      - The report: report.md
      - Scoring: scoring.md
      - Comparing runs: compare.md
  - Run it:
      - How commands behave: commands.md
      - The project file: project.md
      - From Python: python.md
      - Workspace and caches: caches.md
      - Devices: devices.md
      - Scaling out: scaling.md
  - Reference:
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - Python: reference/python.md
  - Inside:
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Kernels: kernels.md
