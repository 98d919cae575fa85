model_options:
  num_nodes: 2
  test_size: 0.2
  random_state: 666
  epochs: 20
  batch_size: 64  # of all processes together
  learning_rate: 0.01
  features:
    - engines
    - passenger_capacity
    - crew
    - d_check_complete
    - moon_clearance_complete
    - iata_approved
    - company_rating
    - review_scores_rating
