site_name: indexspan
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Which method?: index.md
  - Tutorials:
      - single-index.md
      - average-derivatives.md
      - response-reduction.md
      - reduced-index.md
  - Using it:
      - files-and-formulas.md
      - marginal-effects.md
      - comparing-models.md
      - reports.md
      - saved-models.md
      - from-r-and-stata.md
  - Mathematics:
      - Single index: math/single-index.md
      - Average derivatives: math/average-derivatives.md
      - Response reduction: math/response-reduction.md
      - Reduced index: math/reduced-index.md
  - Accuracy and speed:
      - Single index: accuracy/single-index.md
      - Average derivatives: accuracy/average-derivatives.md
      - Response reduction: accuracy/response-reduction.md
      - Reduced index: accuracy/reduced-index.md
      - Marginal effects: accuracy/marginal-effects.md
      - speed.md
  - The papers' studies:
      - studies/yoo2021.md
      - studies/choi2010.md
      - studies/your-own.md
  - Reference:
      - reference.md
      - command.md
      - limits.md
  - Keys of a saved model:
      - Schema: format/schema.md
      - Single index: format/single-index.md
      - Average derivatives: format/average-derivatives.md
      - Response reduction: format/reduction.md
      - Reduced index: format/reduced-index.md

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.superfences
  - toc:
      permalink: true

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            inherited_members: true
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
