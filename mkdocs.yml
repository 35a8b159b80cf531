site_name: napari-tsem
site_description: Brain MRI segmentation into tissues, regions and lesions
use_directory_urls: false  # So that the built site opens from a folder, with no server.
exclude_docs: "*.py"
hooks: [docs/site_hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site.

nav:
  - Home: index.md
  - Using it:
      - tutorial.md
      - viewer.md
      - compare.md
      - command-line.md
      - batch.md
      - api.md
      - switching.md
  - What it does:
      - files.md
      - preprocessing.md
      - regions.md
      - methods.md
      - benchmarks.md
      - limits.md
  - reference.md
  - contributing.md
  - changelog.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  unrecognized_links: warn
  anchors: warn
