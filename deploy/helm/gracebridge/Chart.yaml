apiVersion: v2
name: gracebridge
description: Installs gracebridge on each node, so that shutdowns honour pods' grace periods
version: 0.1.0
