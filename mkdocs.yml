site_name: copyplan
site_description: Plans, checks and compiles the copies of GPU dataflow graphs.
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: |
  /rules/*.md
markdown_extensions:
  - tables
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            members_order: source
            separate_signature: true
nav:
  - index.md
  - install.md
  - Using it:
      - graphs.md
      - cli.md
      - python.md
      - cuda-graphs.md
      - c-api.md
      - linter.md
      - dace.md
      - gt4py.md
      - pipeline.md
      - testing.md
  - Reference:
      - selection.md
      - programs.md
      - kernels.md
      - rules/index.md
      - limits.md
      - performance.md
      - measurements.md
      - api.md
  - architecture.md
