---
dependencies:
  - labyard
