from rgbt_deploy.errors import BackendError


def builder(*a):
    raise BackendError("not built yet")
