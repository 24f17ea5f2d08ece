---
database_folder: /etc/labyard/database
