"""Selection of the lambdas: criteria, the map that ties and fixes lambdas, and the searches."""
