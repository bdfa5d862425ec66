title: Test a fuel additive one lorry at a time
description: >
  Made-up figures. The additive saves an unknown percentage of fuel, and pays for itself at 2. Each
  test run costs 400, and measures the saving with an sd of 3.
unit: euros

prior:
  saving: normal(1.5, 2)
likelihood: normal(saving, 3)

payoff:
  adopt: 15000 * (saving - 2)
  decline: 0

sampling: {plan: sequential, cost: 400 * n, max: 20}

expect:
  solve:
    decision: sample
    value: 5506.03 +- 0.05
    best_fixed: {sample_size: 4}
