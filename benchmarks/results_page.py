RESULTS = "src/covey/config/results.json"
