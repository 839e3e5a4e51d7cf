"""Finds the pinned environments from a repository rule."""

def pinned_prefix(ctx, name, remedy):
    """Installs bazel/env/<name>.lock into Tutti's cache, unless it is there.

    Args:
      ctx: A repository rule's context.
      name: The environment.
      remedy: What else the user can do if that fails.

    Returns:
      The prefix's path.
    """
    ctx.watch(Label("//bazel:env/%s.lock" % name))
    ctx.getenv("TUTTI_CACHE")
    ctx.report_progress("Installing the pinned environment " + name)
    result = ctx.execute(["bash", ctx.path(Label("//bazel:env/install")), name], timeout = 7200)
    if result.return_code != 0:
        fail("Tutti could not install its pinned environment '%s'. %s\n%s" % (name, remedy, result.stderr))
    prefix = ctx.path(result.stdout.strip())

    # Fetches again if the cache is deleted.
    ctx.watch(prefix.get_child(".complete"))
    return prefix
