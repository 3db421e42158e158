site_name: langgraph-tigris
# The Pages workflow sets it, so that the 404 page finds its styles below a path.
site_url: !ENV [DOCS_SITE_URL, ""]
exclude_docs: /mkdocs/
hooks: [docs/mkdocs/pages.py]
watch: [README.md, CHANGELOG.md, examples, langgraph_tigris]

# This only sets the order. The hook adds every other page of docs/ to the guide, then the examples and the API.
nav:
  - Home: index.md
  - Guide:
      - cookbook.md
      - runs.md
      - store.md
      - viewer.md
      - production.md
      - permissions.md
      - migrating.md
      - reference.md
      - performance.md
      - changelog.md
  - For those who change the library:
      - architecture.md
      - format.md
      - design.md
      - reliability.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # Material's fonts come from another host.
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/mkdocs/methods.py]
            # The stores have get, put and search from LangGraph's base class.
            preload_modules: [langgraph]
            inherited_members: true
            filters: ["!^_"]
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            overloads_only: true
            show_signature_annotations: true
            show_attribute_values: false
            line_length: 88
