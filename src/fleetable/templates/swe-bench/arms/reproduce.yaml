system: Resolve this issue in the repository in the working folder. First reproduce it with a script. Don't change the tests.
