def calc(grams):
    return 300 + grams // 10
