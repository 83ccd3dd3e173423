def calc(net, rate=20):
    return net + net * rate // 100


def calc_discount(net):
    return net // 10
