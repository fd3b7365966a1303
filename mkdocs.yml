site_name: fedgym
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__
not_in_nav: /source/
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # an agent's docstring is completed from its bases on import
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warnings: false}
nav:
  - Home: index.md
  - Start: [tutorial.md, how-it-works.md, running.md]
  - If you study algorithms: [envs.md, algorithms.md, function-classes.md, q-learning.md, deep.md, your-algorithm.md, averaging.md, comparing.md]
  - If you have sites: [your-env.md, your-table.md, your-regressor.md, decisions.md, deploying.md, privacy.md, faults.md, personal.md, logs.md]
  - Results: results.md
  - Reference: [api.md, saving.md, Changelog: CHANGELOG.md, contributing.md]
