---
dependencies:
  - program
