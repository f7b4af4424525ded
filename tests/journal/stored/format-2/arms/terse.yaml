{
 "system": "Be terse."
}