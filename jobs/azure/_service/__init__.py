"""The connection to Azure.

cloud, login, account              The endpoints, the tokens, and the user's subscription.
session, shared_session            Send requests, and explain their failures.
private_network, name_lookup       Find out when the user is outside a private network.
replies, job_replies               A model of each reply.
workspace, runs, models            The REST routes.
prefetch                           Runs their lookups in parallel.
sdk                                The calls to azure-ai-ml.
blobs, blocks, signing             Read and write storage, with a token or a datastore's key.
storage_paths, our_files           Parse a storage URI, and choose where our uploads go.
vault, stack_vault                 Reach Key Vault, and name a stack's vault without an SDK.
discovery, discovery_replies       Describe a workspace that Pulumi didn't make.
shapes                             Records the keys and types of replies, for `verify`.
"""
