apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gracebridge
spec:
  version: "@VERSION@"
  shortDescription: Show how nodes would shut down, and how they did
  description: |
    Shows which nodes gracebridge protects, how much time each pod would get at
    a shutdown, and what happened at a node's last drain. It only reads.
  platforms:
