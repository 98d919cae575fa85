config:
  amlstack:location: eastus
  amlstack:protect: true
  amlstack:purge_protection: true
  # Name who may submit. Whoever deploys production gets no role by doing so.
  # amlstack:submitters:
  #   - id: the object id of your team's group
  #     type: Group
  amlstack:network:
    isolation: AllowInternetOutbound
    # Closes storage, the registry and the jobs' secrets to all other addresses.
    # submitter_ips: [203.0.113.0/24]
  amlstack:budget:
    amount: 2000
    emails: [replace-me@example.com]
  amlstack:tags:
    environment: production
  amlstack:default_cluster: t4
  amlstack:clusters:
    t4:
      size: Standard_NC64as_T4_v3
      max_nodes: 4
      idle_seconds: 300
    cpu:
      size: Standard_D4ds_v5
      max_nodes: 4
  amlstack:data_assets:
    imagenette:
      format: images
      versions:
        - version: "1"
          source: https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz
