companies:
  type: pandas.CSVDataset
  filepath: ${runtime_params:tables,data}/companies.csv

reviews:
  type: pandas.CSVDataset
  filepath: ${runtime_params:tables,data}/reviews.csv

shuttles:
  type: pandas.ExcelDataset
  filepath: ${runtime_params:tables,data}/shuttles.xlsx

scores:
  type: json.JSONDataset
  filepath: results/scores.json
