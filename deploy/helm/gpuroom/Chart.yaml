apiVersion: v2
name: gpuroom
description: A GPU memory monitor, with one server and an agent on each GPU node.
type: application
version: 0.1.0
