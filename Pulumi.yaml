name: amlstack
description: Distributed training on Azure Machine Learning
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
# amlstack's manual, docs/stack-config.md, describes the keys inside the mappings.
config:
  location:
    type: string
    default: ""
    description: The Azure region. The default is azure-native:location.
  delete_data_in:
    type: string
    default: ""
    description: Set this to the stack's old region to let a change of location delete all its data.
  name:
    type: string
    default: ""
    description: The word that goes into the names of the resources. The default is the stack's name.
  clusters:
    type: object
    default: {}
    description: Autoscaling clusters, by the name that job files use.
  default_cluster:
    type: string
    default: ""
    description: The cluster for a job that names none. The default is the first in alphabetical order.
  data_assets:
    type: object
    default: {}
    description: Data assets by name, each with a format and a list of versions.
  submitters:
    type: array
    items:
      type: object
    default: []
    description: Who may submit jobs, each with an object id and a type.
  deployer_can_submit:
    type: boolean
    default: false
    description: Whether whoever runs `pulumi up` may submit jobs.
  deployer_type:
    type: string
    default: ""
    description: Whether the deployer is a User or a ServicePrincipal. The default follows the login.
  submitters_push_images:
    type: boolean
    default: false
    description: Whether submitters may push images to the registry.
  protect:
    type: boolean
    default: false
    description: Whether Pulumi refuses to delete or replace what holds data.
  purge_protection:
    type: boolean
    default: false
    description: Whether Azure forbids purging a deleted Key Vault. Once on, this can't be turned off.
  network:
    type: object
    default: {}
    description: The workspace's managed network. Azure lets you tighten it, but never remove it.
  budget:
    type: object
    default: {}
    description: A monthly budget, and the email addresses that get its alerts.
  tags:
    type: object
    default: {}
    description: Tags for every resource that takes them.
  # docs/landing-zone.md describes the rest.
  existing:
    type: object
    default: {}
    description: The ids of a resource group, a registry and a Log Analytics workspace to use.
  names:
    type: object
    default: {}
    description: Your own names for the stack's resources.
  private_access:
    type: object
    default: {}
    description: A subnet for private endpoints, and their DNS. It turns public access off.
  cluster_network:
    type: object
    default: {}
    description: A subnet for the clusters' nodes, in place of the managed network.
  datastores:
    type: object
    default: {}
    description: Containers in existing storage accounts, by the name that job files use.
  diagnostics:
    type: boolean
    default: false
    description: Whether the events of jobs, clusters and vaults go to Log Analytics.
