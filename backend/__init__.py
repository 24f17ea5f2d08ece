"""The server: portal, gateway, and what they share with the agent."""

import warnings

# asyncssh names DSA's classes as it loads, which no admin can help. We refuse DSA keys.
warnings.filterwarnings("ignore", "DSA is deprecated", module="asyncssh")
