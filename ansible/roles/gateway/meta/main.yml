---
dependencies:
  - server
