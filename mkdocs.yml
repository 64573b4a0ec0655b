site_name: covey
use_directory_urls: false  # So that site/index.html opens with no server.
strict: true
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /files/
hooks: [docs/generate.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [site.css]
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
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
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - Home: index.md
  - tutorial.md
  - glossary.md
  - How to:
      - configuration.md
      - python.md
      - diagnosing.md
      - studies.md
      - tuning.md
      - deploying.md
      - probing.md
      - varying.md
      - networks.md
      - own-environment.md
      - pettingzoo.md
      - writing-an-algorithm.md
      - opponents.md
      - coordination.md
      - cluster.md
      - migrating.md
  - Explanation:
      - algorithms.md
      - defaults.md
      - memories.md
      - architecture.md
  - Reference:
      - commands.md
      - settings.md
      - api.md
      - covey.extend: extend.md
      - tasks.md
      - games.md
      - runs.md
  - Measurements:
      - results.md
      - performance.md
  - contributing.md
