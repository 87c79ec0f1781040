# The manual's site. `make docs` builds it with Zensical, and it loads nothing from the network.
site_name: plframe_eval
site_description: Model evaluation and selection that never leaves Polars

nav:
  - Start here:
      - index.md
      - tutorial.md
  - Guides:
      - classification.md
      - forecasting.md
      - recommenders.md
      - language-models.md
      - competition.md
      - monitoring.md
      - large-data.md
      - from-scikit-learn.md
  - Reference:
      - gallery.md
      - reference/input-rules.md
      - reference/evaluation.md
      - reference/class-metrics.md
      - reference/number-metrics.md
      - reference/list-metrics.md
      - reference/own-metrics.md
      - reference/splits.md
      - reference/models.md
      - reference/validation.md
      - reference/wrappers.md
      - reference/pipelines.md
      - reference/diagnosis.md
      - reference/charts.md
      - reference/reports.md
      - reference/command-line.md
  - Methods:
      - interval-methods.md
      - simulations.md
      - performance.md
      - architecture.md

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [assets/tables.css]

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
            extensions: [dataclasses, tools/reference.py]
            filters: ["!^_"]
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_attribute_values: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
