title: The St Petersburg game, cut at 60 tosses
description: >
  Daniel Bernoulli (1738). A first head at toss n pays 2^n, and the last toss pays whichever way it
  falls. The mean is 61, yet someone with a wealth of 1,000 would pay only 10.95 to play.

parameters:
  wealth: 1000
  fee: 10

utility: log(wealth + x)

tree:
  decision: play
  options:
    no: {payoff: 0}
    yes:
      cost: fee
      chance: first head
      outcomes:
        1: {p: 2^-1, payoff: 2^1}
        2: {p: 2^-2, payoff: 2^2}
        3: {p: 2^-3, payoff: 2^3}
        4: {p: 2^-4, payoff: 2^4}
        5: {p: 2^-5, payoff: 2^5}
        6: {p: 2^-6, payoff: 2^6}
        7: {p: 2^-7, payoff: 2^7}
        8: {p: 2^-8, payoff: 2^8}
        9: {p: 2^-9, payoff: 2^9}
        10: {p: 2^-10, payoff: 2^10}
        11: {p: 2^-11, payoff: 2^11}
        12: {p: 2^-12, payoff: 2^12}
        13: {p: 2^-13, payoff: 2^13}
        14: {p: 2^-14, payoff: 2^14}
        15: {p: 2^-15, payoff: 2^15}
        16: {p: 2^-16, payoff: 2^16}
        17: {p: 2^-17, payoff: 2^17}
        18: {p: 2^-18, payoff: 2^18}
        19: {p: 2^-19, payoff: 2^19}
        20: {p: 2^-20, payoff: 2^20}
        21: {p: 2^-21, payoff: 2^21}
        22: {p: 2^-22, payoff: 2^22}
        23: {p: 2^-23, payoff: 2^23}
        24: {p: 2^-24, payoff: 2^24}
        25: {p: 2^-25, payoff: 2^25}
        26: {p: 2^-26, payoff: 2^26}
        27: {p: 2^-27, payoff: 2^27}
        28: {p: 2^-28, payoff: 2^28}
        29: {p: 2^-29, payoff: 2^29}
        30: {p: 2^-30, payoff: 2^30}
        31: {p: 2^-31, payoff: 2^31}
        32: {p: 2^-32, payoff: 2^32}
        33: {p: 2^-33, payoff: 2^33}
        34: {p: 2^-34, payoff: 2^34}
        35: {p: 2^-35, payoff: 2^35}
        36: {p: 2^-36, payoff: 2^36}
        37: {p: 2^-37, payoff: 2^37}
        38: {p: 2^-38, payoff: 2^38}
        39: {p: 2^-39, payoff: 2^39}
        40: {p: 2^-40, payoff: 2^40}
        41: {p: 2^-41, payoff: 2^41}
        42: {p: 2^-42, payoff: 2^42}
        43: {p: 2^-43, payoff: 2^43}
        44: {p: 2^-44, payoff: 2^44}
        45: {p: 2^-45, payoff: 2^45}
        46: {p: 2^-46, payoff: 2^46}
        47: {p: 2^-47, payoff: 2^47}
        48: {p: 2^-48, payoff: 2^48}
        49: {p: 2^-49, payoff: 2^49}
        50: {p: 2^-50, payoff: 2^50}
        51: {p: 2^-51, payoff: 2^51}
        52: {p: 2^-52, payoff: 2^52}
        53: {p: 2^-53, payoff: 2^53}
        54: {p: 2^-54, payoff: 2^54}
        55: {p: 2^-55, payoff: 2^55}
        56: {p: 2^-56, payoff: 2^56}
        57: {p: 2^-57, payoff: 2^57}
        58: {p: 2^-58, payoff: 2^58}
        59: {p: 2^-59, payoff: 2^59}
        60 or later: {p: 2^-59, payoff: 2^60}

expect:
  solve:
    decision: yes
  solve --set fee=10.95381:
    options: {yes: 0 +- 0.00001}
  solve --set fee=0 --set wealth=0 --given play=yes:
    value: 4
    expected_utility: 1.386294
    spread: {mean: 61}
