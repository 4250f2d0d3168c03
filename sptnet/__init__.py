"""Label a stream of images, and discover the classes that nobody told you about."""

from pkgutil import extend_path

# In a checkout this folder hides the installed package, which holds the subpackages.
__path__ = extend_path(__path__, __name__)
