apiVersion: v2
name: gracebridge
description: Installs gracebridge on each node, so that shutdowns honour pods' grace periods
# This is the project's one statement of its version. The Makefile reads it for the programs, the packages and the image.
version: &version 0.2.0
appVersion: *version
