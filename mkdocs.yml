site_name: distal_legate
site_description: A distributed tensor algebra compiler for Python, on Legate
site_dir: build/manual

theme: readthedocs

nav:
  - Overview: index.md
  - Guide:
      - install.md
      - guide.md
      - programs.md
      - migrating.md
      - integrations.md
  - Reference:
      - einsum.md
      - tensors.md
      - arrays.md
      - sparse.md
      - symmetry.md
      - distributions.md
      - scheduling.md
      - files.md
      - checkpoints.md
      - library.md
      - linalg.md
      - algorithms.md
      - leaves.md
      - gpus.md
      - pictures.md
      - performance.md
      - limits.md
      - api.md
      - glossary.md
      - architecture.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_attribute_values: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
