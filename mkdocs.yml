# The manual's site. `make docs` builds it with Zensical, and it loads nothing from the network.
site_name: plframe_eval
site_description: Model evaluation and selection that never leaves Polars

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra:
  polyfills: [assets/iframe-worker.js]

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            extensions: [tools/reference.py]
            filters: ["!^_"]
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
