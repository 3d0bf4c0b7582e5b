apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gracebridge
spec:
  version: "@VERSION@"
  shortDescription: Reboot nodes safely, and see how pods would end
  description: |
    Reboots and drains the nodes that run gracebridge. Shows how each pod would
    end at a shutdown, and what happened at a node's last drain.
  caveats: |
    For completion, copy kubectl_complete-gracebridge from the plugin's folder
    under ~/.krew/store to a directory on your PATH.
  platforms:
