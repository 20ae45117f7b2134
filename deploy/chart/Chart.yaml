apiVersion: v2
name: cudavision
description: A site of cameras, shared among pods with GPUs
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
