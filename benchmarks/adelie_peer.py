"""Time adelie's group lasso: `adelie_peer.py FILE THREADS REPEATS`.

grouped.py runs this in adelie's virtual environment. FILE holds x, y and each group's start index.
The lambda grid is extended until it contains the optimum. Prints the median seconds and the
coefficients.
"""

import statistics
import sys
import time

import adelie
import numpy as np

data, thread_count = np.load(sys.argv[1]), int(sys.argv[2])
x, glm = np.asfortranarray(data["x"]), adelie.glm.gaussian(data["y"])
options = {"groups": data["starts"], "n_threads": thread_count, "progress_bar": False}

for min_ratio in (0.1, 0.03, 0.01, 0.003):
    cv_result = adelie.cv_grpnet(x, glm, min_ratio=min_ratio, seed=0, **options)
    if cv_result.best_idx < len(cv_result.lmdas) - 1:
        break
seconds = []
for _ in range(int(sys.argv[3])):
    start_time = time.perf_counter()
    cv_result = adelie.cv_grpnet(x, glm, min_ratio=min_ratio, seed=0, **options)
    seconds.append(time.perf_counter() - start_time)
lambda_path = cv_result.lmdas[: cv_result.best_idx + 1]
fit = adelie.grpnet(x, glm, lmda_path=lambda_path, early_exit=False, **options)
print(statistics.median(seconds), *fit.betas[-1].toarray()[0])
