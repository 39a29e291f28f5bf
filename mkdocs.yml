site_name: functrans
strict: true
theme: readthedocs
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
nav:
  - index.md
  - guide.md
  - Using it:
      - transforms.md
      - control-flow.md
      - special-points.md
      - views-and-writes.md
      - unedited-code.md
      - scipy.md
      - state.md
      - data.md
      - structure.md
      - coming-from.md
  - Graphs and compilers:
      - graphs.md
      - saved-graphs.md
      - jit.md
      - xla.md
      - devices.md
  - Going further:
      - checks-and-errors.md
      - extending.md
      - limits.md
  - Look-up:
      - reference.md
      - coverage.md
      - performance.md
      - architecture.md
